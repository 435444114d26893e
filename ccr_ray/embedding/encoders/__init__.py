"""Image-text models behind one interface. They import neither Ray, Optuna nor MLflow."""
