"""Carrying the policy out: jobs, their queue, Ray Tune, retries and accounting."""
