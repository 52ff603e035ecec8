//! Whether a look-up may take long, which it must not on a thread that answers other connections.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Never,
    /// It may read from the disk and compile patterns.
    Allowed,
}

/// Why the answer takes long. Asking again with [`Wait::Allowed`] never gives this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WouldBlock {
    /// The kernel has begun to read a block, so asking again soon may succeed without waiting.
    ReadStarted,
    /// It needs a read that cannot be made without waiting.
    Read,
    /// It needs much computing, such as compiling patterns.
    Work,
}
