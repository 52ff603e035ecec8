//! Keeping the passwords and tokens of commands and feeds out of messages.

use std::cmp::Reverse;
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::config::FeedSettings;
use crate::text::{decoded, regex};

/// An argument that stands alone may be a password, unless it is shorter than this.
const SHORTEST_BARE_SECRET: usize = 8;
/// A regex for the names of options and variables that hold a secret.
const SECRET_NAME: &str = r"(?i:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|auth)";
/// The shortest part of a URL that counts as a secret. Shorter parts are words such as `lists`,
/// which messages use too.
const SHORTEST_SECRET_IN_URL: usize = 8;
/// The shortest prefix of a secret that is hidden. A shorter one tells little, and may be an
/// ordinary word.
const SHORTEST_START: usize = 8;

static NAMES_SECRET: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{SECRET_NAME}$")));
/// Matches a value that is labelled as a secret, as in `password=...`. The value is the first group
/// that matches.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"(?:'([^']+)'|"([^"]+)"|([^\s'"&]+))"#;
    let forms = [
        &format!(r"{SECRET_NAME}\s*=\s*{value}"),
        &format!(r"(?:^|\s)(?:-p|-w\s+|--password\s+){value}"),
        r"://[^/\s:]*:([^/\s]+)@",
        r"\b(?:Bearer|Basic) (\S+)",
    ];
    regex(&forms.join("|"))
});

fn labelled_in(text: &str) -> impl Iterator<Item = &str> {
    LABELLED.captures_iter(text).filter_map(|it| Some(it.iter().skip(1).flatten().next()?.as_str()))
}

/// The strings that no message may show, longest first. A message may quote a server or a program
/// that repeats one.
pub struct Secrets(Vec<String>);

impl Secrets {
    fn new(mut secrets: Vec<String>) -> Self {
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    /// Collects the arguments and environment variables that may be passwords.
    pub fn of_command(
        arguments: &[String],
        variables: impl Iterator<Item = (String, String)>,
    ) -> Self {
        let mut secrets = Vec::<String>::new();
        let mut previous = "";
        for argument in arguments {
            secrets.extend(labelled_in(argument).map(Into::into));
            let (name, value) = argument.split_once('=').unwrap_or((previous, argument));
            let is_named = NAMES_SECRET.is_match(name) || ["-w", "-a"].contains(&name);
            let is_named = is_named && (name != previous || !value.starts_with('-'));
            let is_bare = argument.len() >= SHORTEST_BARE_SECRET
                && !argument.starts_with(['-', '/'])
                && !argument.contains(char::is_whitespace)
                && argument.parse::<IpAddr>().is_err();
            secrets.extend(is_named.then(|| value.into()));
            secrets.extend(is_bare.then(|| argument.clone()));
            secrets.extend(argument.strip_prefix("-p").map(Into::into));
            previous = argument;
        }
        for (name, value) in variables {
            secrets.extend(labelled_in(&value).map(Into::into));
            if NAMES_SECRET.is_match(&name) && !["PWD", "OLDPWD"].contains(&&*name) {
                secrets.push(value);
            }
        }
        secrets.retain(|secret| secret.len() > 1);
        Self::new(secrets)
    }

    /// Collects the feed's token, and the parts of its URL that may be keys.
    pub fn of_feed(feed: &FeedSettings) -> Self {
        let url = &feed.url;
        let parts = url.path().split('/').chain(url.query().unwrap_or_default().split(['&', '=']));
        let written = parts
            .chain([url.username()])
            .filter(|part| part.len() >= SHORTEST_SECRET_IN_URL && *part != FeedSettings::MANIFEST)
            .chain(url.query())
            .chain(url.password());
        let secrets = written
            .flat_map(|part| [part.into(), percent_decode_str(part).decode_utf8_lossy().into()])
            .chain(url.password().map(|password| basic_credentials(url.username(), password)))
            .chain(feed.token_file.as_deref().and_then(|path| read_token(path).ok()))
            .filter(|secret: &String| !secret.is_empty())
            .collect();
        Self::new(secrets)
    }

    /// Replaces each secret by `***`, and each start of one that is followed by `...`, as where a
    /// quoted line was cut short.
    pub fn hide(&self, message: &str) -> String {
        let mut message =
            self.0.iter().fold(message.to_owned(), |it, secret| it.replace(secret, "***"));
        if message.contains("...") {
            for secret in &self.0 {
                for start in
                    (SHORTEST_START..secret.len()).rev().filter_map(|end| secret.get(..end))
                {
                    message = message.replace(&format!("{start}..."), "***...");
                }
            }
        }
        message
    }

    /// Like [`Self::hide`], but also hides any value that the message itself labels as a secret.
    pub fn hide_with_labelled(&self, message: &str) -> String {
        let message = self.hide(message);
        Self::new(labelled_in(&message).map(Into::into).collect()).hide(&message)
    }
}

/// Reads a feed's bearer token.
pub fn read_token(path: &Path) -> Result<String> {
    let text = File::open(path)
        .map(decoded)
        .and_then(std::io::read_to_string)
        .with_context(|| format!("cannot read token_file {}", path.display()))?;
    let token = text.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "token_file {} must hold the token and nothing else",
        path.display()
    );
    Ok(token.into())
}

/// Encodes a URL's user and password as an `Authorization` header has them.
fn basic_credentials(user: &str, password: &str) -> String {
    let plain: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    data_encoding::BASE64_NOPAD.encode(&plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(arguments: &[&str], variable: (&str, &str), message: &str) -> String {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        Secrets::of_command(&arguments, [(variable.0.into(), variable.1.into())].into_iter())
            .hide_with_labelled(message)
    }

    #[test]
    fn a_password_is_hidden_wherever_clients_take_it() {
        let places: [&[&str]; 9] = [
            &["-ps3 c"],
            &["--password=s3 c"],
            &["--password", "s3 c"],
            &["-w", "s3 c"],
            &["PGPASSWORD=s3 c", "psql"],
            &["host=db password='s3 c' user=me"],
            &["-c", "mariadb -p's3 c' -e 'SELECT 1'"],
            &["-c", "MYSQL_PWD=\"s3 c\" mariadb"],
            &["--api-key", "s3 c"],
        ];
        for arguments in places {
            assert_eq!(shown(arguments, ("A", "b"), "bad s3 c!"), "bad ***!", "{arguments:?}");
        }
        assert_eq!(shown(&["postgres://me:s3c@db/mail"], ("A", "b"), "bad s3c"), "bad ***");
        assert_eq!(shown(&["tr0ub4dor"], ("A", "b"), "bad tr0ub4dor"), "bad ***");
        assert_eq!(shown(&[], ("MYSQL_PWD", "s3c"), "bad s3c"), "bad ***");
        assert_eq!(shown(&[], ("DB", "mysql://me:s3c@db"), "bad s3c"), "bad ***");
        assert_eq!(shown(&[], ("A", "b"), "tried password=s3c"), "tried password=***");
    }

    #[test]
    fn no_part_of_a_secret_is_left() {
        let hidden = |message| shown(&["-pcorrect-horse"], ("A", "b"), message);
        assert_eq!(hidden("correct-horse, correct-ho..., correct-h..."), "***, ***..., ***...");
        assert_eq!(hidden("password=abc token=abcdef"), "password=*** token=***");
    }

    #[test]
    fn the_usual_errors_stay_readable() {
        let arguments = ["-h", "127.0.0.1", "-p", "5432", "-e", "SELECT a FROM wblist", "amavisd"];
        for message in [
            "ERROR 1045 (28000): Access denied for user 'me'@'localhost' (using password: YES)",
            "ERROR 1146 (42S02) at line 1: Table 'amavisd.wblist' doesn't exist",
            "connection to server at \"127.0.0.1\", port 5432 failed in /etc",
        ] {
            assert_eq!(shown(&arguments, ("PWD", "/etc"), message), message);
        }
    }
}
