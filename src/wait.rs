//! Whether a look-up may block its thread. On a thread that answers other connections it must not.

/// What a look-up does when it needs the disk or much computing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The look-up returns [`WouldBlock`] instead.
    Never,
    /// The look-up may read from the disk and compile patterns.
    Allowed,
}

/// Why a look-up with [`Wait::Never`] has no answer. A look-up with [`Wait::Allowed`] never fails
/// this way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WouldBlock {
    /// The kernel has begun to read a block, so asking again soon may succeed without waiting.
    ReadStarted,
    /// The look-up needs a read that cannot be made without waiting.
    Read,
    /// The look-up needs much computing, such as compiling patterns.
    Work,
}
