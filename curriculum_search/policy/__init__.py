"""What to train next, and how sure a lead is. Pure: no store, Ray, retries or clocks."""
