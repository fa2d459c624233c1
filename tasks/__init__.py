"""The Prefect task that runs steps of the plan."""
