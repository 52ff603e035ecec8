//! Query strings, in which a `+` may be a plus or a blank.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use axum::http::Uri;
use percent_encoding::percent_decode_str;

use super::answer::Refusal;

const DEFAULT_ROWS: usize = 100;
pub const MAX_ROWS: usize = 10_000;

/// One parameter, still encoded.
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    name: &'static str,
    encoded: Option<&'a str>,
}

/// The named parameters, in that order. A misspelt or repeated one is refused, since leaving it
/// out would answer another question than was asked.
pub fn read<'a, const N: usize>(
    uri: &'a Uri,
    names: [&'static str; N],
) -> Result<[Parameter<'a>; N], Refusal> {
    let mut all = names.map(|name| Parameter { name, encoded: None });
    for pair in uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some(parameter) = all.iter_mut().find(|parameter| parameter.name == name) else {
            let known = if N == 0 { "none".into() } else { names.join(", ") };
            return Err(Refusal::bad_request(format!(
                "unknown parameter {name:?}; this route takes {known}, and an & in a value is %26"
            )));
        };
        if parameter.encoded.replace(value).is_some() {
            return Err(Refusal::bad_request(format!("{name} is given twice; give it once")));
        }
    }
    Ok(all)
}

impl<'a> Parameter<'a> {
    /// The decoded value, or `None` if it is missing or empty. A `+` before a bare `@` is a plus,
    /// since form encoders write `%40`. Any other `+` might stand for a blank, and is refused.
    pub fn text(self) -> Result<Option<Cow<'a, str>>, Refusal> {
        let Some(encoded) = self.encoded.filter(|text| !text.is_empty()) else { return Ok(None) };
        if encoded.rsplit('@').next().is_some_and(|rest| rest.contains('+')) {
            return Err(self.refuse("this + could be a plus or a blank; write %2B or %20"));
        }
        let text = percent_decode_str(encoded).decode_utf8();
        text.map(Some).map_err(|_| self.refuse("this is not UTF-8; write a % as %25"))
    }

    /// As [`Self::text`], for a client that is known to write a blank as `+`, and that would take
    /// a refusal for a pass.
    pub fn form_text(self) -> Option<String> {
        let encoded = self.encoded?;
        let blank = if encoded.contains('@') { "+" } else { " " };
        Some(percent_decode_str(&encoded.replace('+', blank)).decode_utf8_lossy().into())
    }

    pub fn parse<T: FromStr<Err: Display>>(self) -> Result<Option<T>, Refusal> {
        self.parse_with(str::parse)
    }

    pub fn parse_with<T, E: Display>(
        self,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Refusal> {
        self.text()?.map(|text| parse(&text).map_err(|error| self.refuse(error))).transpose()
    }

    /// How many rows to answer with.
    pub fn as_limit(self) -> Result<usize, Refusal> {
        match self.parse()?.unwrap_or(DEFAULT_ROWS) {
            rows @ 1..=MAX_ROWS => Ok(rows),
            _ => Err(self.refuse(format!("ask for 1 to {MAX_ROWS} rows"))),
        }
    }

    pub fn refuse(self, cause: impl Display) -> Refusal {
        Refusal::bad_request(format!("{}: {cause}", self.name))
    }
}
