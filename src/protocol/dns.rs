//! DNS lists.
