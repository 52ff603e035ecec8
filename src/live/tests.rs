//! What the store and the merge of rows promise.
