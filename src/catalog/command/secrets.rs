//! Keeping passwords out of what is shown of a command's messages.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::LazyLock;

use regex::Regex;

use crate::catalog::secrets::hide;

/// An argument that stands alone may be a password, unless it is shorter than this.
const SHORTEST_BARE_SECRET: usize = 8;
const SECRET_NAME: &str = r"(?i:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|auth)";

static NAMES_SECRET: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{SECRET_NAME}$")));
/// A secret that its surroundings give away, in the first group that matches.
static MARKED: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#"(?:'([^']+)'|"([^"]+)"|([^\s'"&]+))"#;
    let forms = [
        &format!(r"{SECRET_NAME}\s*=\s*{value}"),
        &format!(r"(?:^|\s)(?:-p|-w\s+|--password\s+){value}"),
        r"://[^/\s:]*:([^/\s]+)@",
        r"\b(?:Bearer|Basic) (\S+)",
    ];
    regex(&forms.join("|"))
});

fn regex(text: &str) -> Regex {
    Regex::new(text).expect("the regex is valid")
}

fn marked_in(text: &str) -> impl Iterator<Item = &str> {
    MARKED.captures_iter(text).filter_map(|it| Some(it.iter().skip(1).flatten().next()?.as_str()))
}

pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(arguments: &[String], variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut secrets = Vec::<String>::new();
        let mut before = "";
        for argument in arguments {
            secrets.extend(marked_in(argument).map(Into::into));
            let (name, value) = argument.split_once('=').unwrap_or((before, argument));
            let is_named = NAMES_SECRET.is_match(name) || ["-w", "-a"].contains(&name);
            let is_named = is_named && (name != before || !value.starts_with('-'));
            let is_bare = argument.len() >= SHORTEST_BARE_SECRET
                && !argument.starts_with(['-', '/'])
                && !argument.contains(char::is_whitespace)
                && argument.parse::<IpAddr>().is_err();
            secrets.extend(is_named.then(|| value.into()));
            secrets.extend(is_bare.then(|| argument.clone()));
            secrets.extend(argument.strip_prefix("-p").map(Into::into));
            before = argument;
        }
        for (name, value) in variables {
            secrets.extend(marked_in(&value).map(Into::into));
            if NAMES_SECRET.is_match(&name) && !["PWD", "OLDPWD"].contains(&&*name) {
                secrets.push(value);
            }
        }
        secrets.retain(|secret| secret.len() > 1);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide(&self, message: &str) -> String {
        let message = hide(&self.0, message);
        hide(&marked_in(&message).map(Into::into).collect::<Vec<_>>(), &message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(arguments: &[&str], variable: (&str, &str), message: &str) -> String {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        Secrets::of(&arguments, [(variable.0.into(), variable.1.into())].into_iter()).hide(message)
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
