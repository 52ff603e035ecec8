//! Finds the host or address that a URL leads to, and collects a mail's links within limits.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Host;

use crate::address::{MAX_DOMAIN_BYTES, canonical_domain, header_addresses};

pub const MAX_TEXT_BYTES: usize = 64 << 20;
pub const MAX_LINKS: usize = 10_000;
/// The most distinct texts that are parsed as hosts, since one host can be written in endless ways.
const MAX_SPELLINGS: usize = 5 * MAX_LINKS;
pub const MAX_DEPTH: usize = 100;
pub const MAX_PARTS: usize = 100_000;
/// The most parameters in one `Content-` header. The time to parse them grows with their square.
pub const MAX_PARAMETERS: usize = 200;
/// The longest URL, up to the end of its host. A path may have any length.
pub const MAX_URL_BYTES: usize = 64 << 10;
/// No SMTP server takes a longer address.
const MAX_ADDRESS_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Link {
    /// A host name, as [`canonical_domain`] gives it.
    Host(String),
    Ip(IpAddr),
    /// The address as written, without percent-encoding.
    Mailto(String),
}

/// A limit that a mail has passed, so that its links cannot all be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LinkLimit {
    #[error("the message has more than {} MiB of text", MAX_TEXT_BYTES >> 20)]
    Text,
    #[error("the message links to more than {MAX_LINKS} hosts and addresses")]
    Links,
    #[error("the message has MIME parts nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("the message has more than {MAX_PARTS} MIME parts")]
    Parts,
    #[error("the message has a link with more than {} KiB before its path", MAX_URL_BYTES >> 10)]
    Url,
    #[error("the message has a MIME header of more than {} KiB or {MAX_PARAMETERS} parameters", MAX_URL_BYTES >> 10)]
    Header,
}

#[derive(Default)]
struct Usage {
    text_bytes: usize,
    links: usize,
    spellings: usize,
    exceeded: Option<LinkLimit>,
}

/// The links found so far, and how much of each limit is used.
///
/// Attached plain text has the same limits over again, and past them is no longer read: a log file
/// must neither get a mail refused nor crowd out the links of its text. Attached HTML opens as a
/// page with links, so it counts like the mail's own text.
#[derive(Default)]
pub struct Links {
    /// Each link, with its place in the order of appearance.
    found: HashMap<Link, usize>,
    name_bytes: usize,
    /// Hashes of the hosts and `mailto:` URLs as written, so that a repeated one is parsed once.
    spellings: HashSet<u64>,
    inline: Usage,
    attached: Usage,
    parts: usize,
    /// The part that is being read is attached plain text.
    pub is_in_text_file: bool,
}

impl Links {
    fn usage(&mut self) -> &mut Usage {
        if self.is_in_text_file { &mut self.attached } else { &mut self.inline }
    }

    /// Notes a limit that the current part has passed. An attached text file is then only skipped.
    pub fn exceed(&mut self, limit: LinkLimit) {
        self.usage().exceeded.get_or_insert(limit);
    }

    /// Notes a limit that fails the whole scan, even if an attachment has passed it.
    pub fn refuse(&mut self, limit: LinkLimit) {
        self.inline.exceeded.get_or_insert(limit);
    }

    pub fn is_refused(&self) -> bool {
        self.inline.exceeded.is_some()
    }

    pub fn count_part(&mut self) {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            self.refuse(LinkLimit::Parts);
        }
    }

    pub fn count_text(&mut self, bytes: usize) {
        self.usage().text_bytes += bytes;
        if self.usage().text_bytes > MAX_TEXT_BYTES {
            self.exceed(LinkLimit::Text);
        }
    }

    /// Whether the current part is still within its limits.
    pub fn takes_text(&mut self) -> bool {
        self.usage().exceeded.is_none()
    }

    pub fn held_bytes(&self) -> usize {
        self.found.capacity() * size_of::<(Link, usize)>()
            + self.name_bytes
            + self.spellings.capacity() * size_of::<u64>()
    }

    pub fn finish(self) -> Result<Vec<Link>, LinkLimit> {
        let mut found = Vec::from_iter(self.found);
        found.sort_unstable_by_key(|&(_, place)| place);
        self.inline.exceeded.map_or_else(|| Ok(found.into_iter().map(|pair| pair.0).collect()), Err)
    }

    fn add(&mut self, link: Link) {
        if self.found.contains_key(&link) {
            return;
        }
        self.usage().links += 1;
        if self.usage().links > MAX_LINKS {
            return self.exceed(LinkLimit::Links);
        }
        if let Link::Host(name) | Link::Mailto(name) = &link {
            self.name_bytes += name.capacity();
        }
        self.found.insert(link, self.found.len());
    }

    /// Notes a spelling, and returns whether it has yet to be parsed.
    fn is_new(&mut self, written: impl Hash) -> bool {
        // An attachment's links may have been dropped, so its spellings are kept apart.
        let hash = self.spellings.hasher().hash_one((written, self.is_in_text_file));
        if !self.takes_text() || !self.spellings.insert(hash) {
            return false;
        }
        self.usage().spellings += 1;
        if self.usage().spellings > MAX_SPELLINGS {
            self.exceed(LinkLimit::Links);
        }
        true
    }

    pub fn add_host(&mut self, written: &str) {
        if self.is_new(written) {
            parse_host(written).into_iter().for_each(|link| self.add(link));
        }
    }

    /// Adds the addresses after `mailto:`, and those in its `to`, `cc` and `bcc` fields (RFC 6068).
    pub fn add_mailto(&mut self, rest: &str) {
        let (to, fields) = rest.split_once('?').unwrap_or((rest, ""));
        let is_recipient =
            |name: &str| ["to", "cc", "bcc"].iter().any(|n| n.eq_ignore_ascii_case(name));
        let fields = fields.split('&').filter_map(|field| field.split_once('='));
        let more = fields.filter(|(name, _)| is_recipient(name)).map(|(_, value)| value);
        for list in std::iter::once(to.trim_start_matches('/')).chain(more) {
            if !self.is_new(("mailto", list)) {
                continue;
            }
            for address in header_addresses(&Vec::from_iter(percent_decode_str(list))) {
                if address.len() <= MAX_ADDRESS_BYTES {
                    self.add(Link::Mailto(address));
                }
            }
        }
    }

    /// Adds a URL from an HTML attribute or a style sheet. It must hold no tabs or line breaks. If
    /// `is_cut`, only its start is given.
    pub fn add_url(&mut self, url: &str, is_cut: bool) {
        let url = url.trim_matches(|c| c <= ' ');
        let is_in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let (scheme, rest) = url.split_at(url.find(|c| !is_in_scheme(c)).unwrap_or(url.len()));
        let after_slashes = match rest.strip_prefix(':') {
            // Mail readers take this for a host, although a browser sees a relative path.
            _ if scheme.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www.")) => url,
            Some(rest) if scheme.eq_ignore_ascii_case("mailto") => {
                if is_cut {
                    self.exceed(LinkLimit::Url);
                }
                return self.add_mailto(rest);
            }
            Some(rest) if is_web_scheme(scheme) => rest.trim_start_matches(SLASHES),
            Some(rest) if scheme.eq_ignore_ascii_case("file") => match network_path(rest) {
                Some(path) if rest.len() - path.len() != 3 => path,
                _ => return,
            },
            _ => match network_path(url) {
                Some(path) => path,
                None => return,
            },
        };
        let end = after_slashes.find(['/', '\\', '?', '#']);
        if is_cut && end.is_none() {
            return self.exceed(LinkLimit::Url);
        }
        let host = without_login(&after_slashes[..end.unwrap_or(after_slashes.len())]);
        let end =
            if host.starts_with('[') { host.find(']').map(|at| at + 1) } else { host.find(':') };
        self.add_host(&host[..end.unwrap_or(host.len())]);
    }
}

pub const SLASHES: [char; 2] = ['/', '\\'];
pub const WEB_SCHEMES: [&str; 3] = ["http", "https", "ftp"];

fn is_web_scheme(scheme: &str) -> bool {
    WEB_SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme))
}

/// What follows the two or more slashes with which the URL begins, or `None` if it has fewer.
fn network_path(url: &str) -> Option<&str> {
    Some(url.strip_prefix(SLASHES)?.strip_prefix(SLASHES)?.trim_start_matches(SLASHES))
}

pub fn without_login(authority: &str) -> &str {
    authority.rsplit('@').next().unwrap_or(authority)
}

/// Parses a host as a browser does: percent-encoded, international, or a number in any base.
pub fn parse_host(written: &str) -> Option<Link> {
    let name = match Host::parse(written) {
        Ok(Host::Ipv4(address)) => return Some(Link::Ip(address.into())),
        Ok(Host::Ipv6(address)) => return Some(Link::Ip(address.to_canonical())),
        Ok(Host::Domain(name)) => name,
        // Browsers differ on which labels they refuse, so a bad one must not hide its parents.
        Err(url::ParseError::IdnaError) => {
            let is_foreign =
                |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"-_.".contains(c);
            let name = percent_decode_str(written).decode_utf8_lossy();
            (name.len() <= 4 * MAX_DOMAIN_BYTES && !name.contains(is_foreign))
                .then(|| name.into())?
        }
        Err(_) => return None,
    };
    let name = canonical_domain(&name);
    // Drop leading labels until the name is short enough to be listed.
    let mut parents = std::iter::successors(Some(&*name), |name| Some(name.split_once('.')?.1));
    let name = parents.find(|name| name.len() <= MAX_DOMAIN_BYTES)?.trim_start_matches('.');
    (!name.is_empty()).then(|| Link::Host(name.to_owned()))
}
