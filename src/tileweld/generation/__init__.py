"""Text from a language model: `Decoder`, and the files, tokenizer and sampling around it."""
