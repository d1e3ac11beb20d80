"""The electromechanical grid model, on ANDES. It is imported only when a case is opened."""
