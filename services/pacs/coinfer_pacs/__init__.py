"""An adapter between a PACS and the SDK: studies come in, and structured reports go back."""
