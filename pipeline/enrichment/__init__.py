"""Computes and stores topics (`claim_topics`), author scores (`author_scores`) and stories (`claim_stories`)."""
