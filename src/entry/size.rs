//! What can be told of a pattern's cost without parsing it.

const MAX_BYTES: usize = 512 * 1024;
/// A parser takes kilobytes for each class such as `\w`.
const MAX_WIDE_CLASSES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Oversized {
    #[error("the pattern is longer than {MAX_BYTES} bytes; split it over several lines")]
    Bytes,
    #[error(
        "the regex holds more than {MAX_WIDE_CLASSES} classes such as \\w; split it over several lines"
    )]
    Classes,
}

/// Must pass before a pattern is given to any parser.
pub fn check_pattern_size(text: &str) -> Result<(), Oversized> {
    if text.len() > MAX_BYTES {
        return Err(Oversized::Bytes);
    }
    let is_wide = |escaped: &&str| escaped.starts_with(['w', 'W', 'p', 'P', 'S', 'D']);
    match text.split('\\').skip(1).filter(is_wide).count() {
        ..=MAX_WIDE_CLASSES => Ok(()),
        _ => Err(Oversized::Classes),
    }
}
