"""The search policy: which trials to train next. It uses no store, Ray, retries or clock."""
