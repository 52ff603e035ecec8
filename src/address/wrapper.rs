//! What senders and forwarders wrap around a local part: `+tags`, BATV and SRS.
//! Every function takes the local part in lower case and without quotes.

use super::key::MAX_LOCAL_BYTES;
use crate::scan::ByteSet;

/// The bytes of which every tag and wrapper has one. Few other local parts have any.
const SIGNS: ByteSet = ByteSet::of(&[b'+'..=b'+', b'='..=b'=']);

/// Yields the local part with one tag after another removed; nothing if it has no tag. The sender
/// chooses how deeply tags nest, so steps that are too long for any entry are skipped.
#[inline]
pub fn untagged(local: &str) -> impl Iterator<Item = &str> {
    let mut next = without_tag(local);
    std::iter::from_fn(move || {
        loop {
            let step = next?;
            next = without_tag(step);
            if step.len() <= MAX_LOCAL_BYTES || next.is_none() {
                return Some(step);
            }
        }
    })
}

/// Removes one BATV tag or, if there is none, the `+tag`.
#[inline]
fn without_tag(local: &str) -> Option<&str> {
    if !SIGNS.occurs_in(local) {
        return None;
    }
    without_batv(local).or_else(|| {
        let plus = local.bytes().skip(1).position(|byte| byte == b'+')?;
        Some(&local[..=plus])
    })
}

/// Removes the outermost BATV tag. `None` if there is none.
pub fn without_batv(local: &str) -> Option<&str> {
    let (_tag, user) = match local.strip_prefix("btv1==") {
        Some(rest) => rest.split_once("==")?,
        None => {
            let rest = local.strip_prefix("prvs=").or_else(|| local.strip_prefix("msprvs1="))?;
            match rest.split_once('=')? {
                // An early draft put the tag last.
                (user, tag) if is_prvs_tag(tag) && !is_prvs_tag(user) => (tag, user),
                in_order => in_order,
            }
        }
    };
    Some(user).filter(|user| !user.is_empty())
}

/// Whether the text is a BATV `prvs` tag: a key digit, a three-digit day and six hex digits.
fn is_prvs_tag(text: &str) -> bool {
    let bytes = text.as_bytes();
    bytes.len() == 10
        && bytes[..4].iter().all(u8::is_ascii_digit)
        && bytes[4..].iter().all(u8::is_ascii_hexdigit)
}

/// The user and domain inside an SRS wrapper, which may itself carry a BATV tag.
#[inline]
pub fn srs_origin(local: &str) -> Option<(&str, &str)> {
    if !SIGNS.occurs_in(local) {
        return None;
    }
    let local = std::iter::successors(Some(local), |local| without_batv(local)).last()?;
    let mut fields = srs_fields(local)?.splitn(4, '=');
    let (domain, user) = (fields.nth(2)?, fields.next()?);
    (!user.is_empty() && !domain.is_empty()).then_some((user, domain))
}

/// The part of an SRS address that reads `hash=time=domain=user`.
fn srs_fields(local: &str) -> Option<&str> {
    const SEPARATORS: [char; 3] = ['=', '+', '-'];
    let after = |name| local.strip_prefix(name)?.strip_prefix(SEPARATORS);
    if let Some(fields) = after("srs0") {
        Some(fields)
    } else if let Some(hops) = after("srs1") {
        hops.splitn(3, '=').nth(2)?.strip_prefix(SEPARATORS)
    } else {
        // Microsoft 365 puts the forwarding mailbox first.
        Some(local.split_once("+srs=")?.1)
    }
}

/// Splits a recipient's local part before the first delimiter, into user and extension. Like
/// Postfix, it leaves the names of the mail system and of mailing lists whole.
#[inline]
pub fn split_extension<'a>(local: &'a str, delimiters: &str) -> Option<(&'a str, &'a str)> {
    let at = local.bytes().position(|byte| delimiters.as_bytes().contains(&byte))?;
    let is_reserved = matches!(local, "mailer-daemon" | "double-bounce")
        || delimiters.contains('-') && (local.starts_with("owner-") || local.ends_with("-request"));
    local.split_at_checked(at).filter(|_| at > 0 && !is_reserved)
}
