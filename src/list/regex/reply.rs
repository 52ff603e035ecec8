//! Reply texts that cite a part of the match, as `$1` does in Postfix.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `text` without such places, since a reply names what was refused anyway. A number past `groups`
/// is no such place, but perhaps a price.
pub fn without_groups(text: &str, groups: usize) -> Cow<'_, str> {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$(?:\$|([0-9]+)|\{([0-9]+)\}|\(([0-9]+)\))").expect("it is valid")
    });
    static IDLE: LazyLock<Regex> = LazyLock::new(|| {
        let gaps = r#"\x00[\x00 .@]*"#;
        Regex::new(&format!(
            r#" *(\({gaps}\)|\[{gaps}\]|<{gaps}>|"{gaps}"|'{gaps}')|[ :,=-]*{gaps}$"#
        ))
        .expect("it is valid")
    });
    if !text.contains('$') {
        return text.into();
    }
    // A reply holds no control characters, so NUL can mark the gaps.
    let marked = PLACE.replace_all(text, |place: &Captures| {
        match place.iter().skip(1).flatten().next().map(|number| number.as_str().parse()) {
            Some(Ok(number)) if (1..=groups).contains(&number) => "\0".to_owned(),
            Some(_) => place[0].to_owned(),
            None => "$".to_owned(),
        }
    });
    IDLE.replace_all(&marked, "").replace('\0', "...").trim().to_owned().into()
}
