"""What `train` and `convert` leave for the user: a model folder, and a converted one."""
