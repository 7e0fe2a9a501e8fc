"""From specs and files to a model, a sample and a question, with errors that give the place."""
