//! Parsers and checks that several sections share.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

/// The longest time for which hits or learned entries can be kept: ten years.
pub const MAX_KEEP: Duration = Duration::from_hours(3660 * 24);

/// Reads one of a few words in any case. Unlike the `config` crate, it names them in its error.
pub fn choice<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let word = String::deserialize(input)?.to_lowercase();
    serde_json::from_value(word.into()).map_err(D::Error::custom)
}

/// Like [`choice`], for one word or an array of them.
pub fn choices<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    let words = one_or_several(input)?.iter().map(|word| word.to_lowercase()).collect();
    serde_json::from_value(words).map_err(D::Error::custom)
}

/// Reads one text or an array of texts.
pub fn one_or_several<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "write a word in quotes, or an array of such words")]
    enum Words {
        One(String),
        Several(Vec<String>),
    }
    Ok(match Words::deserialize(input)? {
        Words::One(word) => vec![word],
        Words::Several(words) => words,
    })
}

/// Like [`one_or_several`], for a key that may be left out.
pub fn some_or_several<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Vec<String>>, D::Error> {
    one_or_several(input).map(Some)
}

/// Parses each text of an array. An error names the key and the text.
pub fn parse_each<T>(
    key: &str,
    texts: &[String],
    mut parse: impl FnMut(&str) -> Result<T>,
) -> Result<Vec<T>> {
    texts
        .iter()
        .map(|text| parse(text.trim()).with_context(|| format!("{key}: {text:?}")))
        .collect()
}

pub fn check_header_name(name: &str) -> Result<()> {
    let is_valid =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    ensure!(
        is_valid,
        "{name:?} is no header name; write it without colon or blanks, such as Reply-To"
    );
    Ok(())
}

/// Checks the value of a key named `headers`.
pub fn check_headers(names: Option<&[Arc<str>]>) -> Result<()> {
    names.into_iter().flatten().try_for_each(|name| check_header_name(name)).context("headers")
}

/// Takes the first of `stem`, `stem-2`, `stem-3` and so on that is not yet `taken`. Control
/// characters become `_`.
pub fn unique_name(stem: &str, taken: &mut HashSet<String>) -> String {
    let stem = stem.replace(char::is_control, "_");
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = std::iter::once(stem.clone()).chain(numbered);
    names.find(|name| taken.insert(name.clone())).expect("the numbers do not end")
}
