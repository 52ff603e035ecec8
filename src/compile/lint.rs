//! Finding unreadable, needless and dangerous lines.
