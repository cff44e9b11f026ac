def log_evidence(*a):
    raise NotImplementedError
