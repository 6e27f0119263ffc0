"""How closely a model follows its original, where it does not, and what to do about it."""
