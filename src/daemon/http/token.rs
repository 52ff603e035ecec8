//! The secrets that open the closed routes, kept as files in the state directory.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, StatusCode, header};
use data_encoding::HEXLOWER;
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

use super::answer::Refusal;

const MIN_TOKEN_CHARS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Anyone,
    /// A control panel, which deals with single recipients only.
    Panel,
    /// Support staff, who can search and explain, and change nothing.
    Reader,
    /// A mail store, which reports mail for one mailbox at a time and can read nothing.
    Learner,
    /// May do what any other may.
    Admin,
}

/// The callers that have a token, and its file.
const FILES: [(Caller, &str); 4] = [
    (Caller::Admin, "admin.token"),
    (Caller::Panel, "panel.token"),
    (Caller::Reader, "read.token"),
    (Caller::Learner, "learn.token"),
];

/// The tokens, in the order of [`FILES`].
pub struct Tokens(Vec<String>);

impl Tokens {
    /// Reads the token files, and creates those that are missing.
    pub fn load(state_dir: &Path) -> Result<Self> {
        let mut tokens = Vec::new();
        for (_, name) in FILES {
            let path = state_dir.join(name);
            let token =
                read_or_make(&path).with_context(|| format!("token file {}", path.display()))?;
            if let Some(same) = tokens.iter().position(|other| *other == token) {
                bail!("{name} is a copy of {}; delete it", FILES[same].1);
            }
            tokens.push(token);
        }
        Ok(Self(tokens))
    }

    /// Finds the caller by the request's token. A wrong token is refused on open routes too, so
    /// that a mistake shows at once.
    pub fn identify(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        // Other schemes are meant for a proxy in front.
        let offered = match credentials.and_then(|text| text.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("Bearer") => token.trim(),
            _ => return Ok(Caller::Anyone),
        };
        (self.0.iter().zip(FILES))
            .find_map(|(token, (caller, _))| {
                bool::from(token.as_bytes().ct_eq(offered.as_bytes())).then_some(caller)
            })
            .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "the token is wrong"))
    }
}

impl Caller {
    /// The name of its token's file, without `.token`.
    pub fn token_name(self) -> Option<&'static str> {
        FILES.into_iter().find(|(caller, _)| *caller == self)?.1.strip_suffix(".token")
    }

    /// Refuses all callers but `needed` and the admin. `what` is the subject of the refusal.
    pub fn require(self, needed: Self, what: &str) -> Result<(), Refusal> {
        let file = FILES.into_iter().find(|(caller, _)| *caller == needed);
        let Some((_, file)) = file.filter(|_| self != needed && self != Self::Admin) else {
            return Ok(());
        };
        let status =
            if self == Self::Anyone { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
        let or_admin = if needed == Self::Admin { "" } else { " or admin.token" };
        Err(Refusal::new(
            status,
            format!(
                "{what} needs the token from {file}{or_admin}, as `Authorization: Bearer TOKEN`"
            ),
        ))
    }
}

fn read_or_make(path: &Path) -> Result<String> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return make(path),
        file => file?,
    };
    ensure!(
        file.metadata()?.permissions().mode() & 0o077 == 0,
        "others may read it; run chmod 600 on it, or delete it to get a new token"
    );
    let token = io::read_to_string(file)?.trim().to_owned();
    let suits_a_header = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
    ensure!(
        token.len() >= MIN_TOKEN_CHARS && token.bytes().all(suits_a_header),
        "a token is at least {MIN_TOKEN_CHARS} hex or base64 digits; delete the file to get a new one"
    );
    Ok(token)
}

fn make(path: &Path) -> Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(io::Error::other)?;
    let token = HEXLOWER.encode(&secret);
    // The file has mode 600 from the start, and gets its name only when it is complete.
    let mut file = NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(token)
}
