"""A model against examples with answers: metrics, reports and mistakes."""
