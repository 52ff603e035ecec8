//! How large each kind of filter must be.
