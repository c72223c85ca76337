"""End-to-end jobs, such as training, tuning and label auditing, which the commands run."""
