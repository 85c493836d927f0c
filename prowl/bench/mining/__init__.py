"""`prowl bench mining` measures whether mining gives better real agents than their own play does."""
