"""Running code that was written for one start on many, in forms that XLA compiles well."""
