"""The next token, as GPT and ELMo predict it."""
