"""All that stands between a user's text and a model's clean sentences. It works on offsets and needs no model.

document (markup, messages, sentences) -> attempts (spans, stand-ins, letters, checks) -> output (tags)
"""
