"""The things that can be tuned. Each turns a candidate into something that a meter can measure."""
