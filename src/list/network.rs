//! Networks as other programs write them, and text that only looks like one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::address::{bare_ip, has_known_suffix};
use crate::entry::{Network, NetworkError};

/// Whether the word can be an IP address at all: a quick test that spares senders the parsing.
#[inline]
fn may_be_address(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'0'..=b'9' | b'[' | b':', ..] | [b'a'..=b'f' | b'A'..=b'F' | b'i' | b'I', _, _, _, b':', ..]
    )
}

/// Reads a [`Network`], an address literal, `192.0.2.0/255.255.255.0` or `192.0.2.*`.
#[inline]
pub fn parse(word: &str) -> Option<Network> {
    if !may_be_address(word) {
        return None;
    }
    let word = bare_ip(word);
    word.parse().ok().or_else(|| match word.split_once('/') {
        Some((start, mask)) => {
            IpNet::with_netmask(start.parse().ok()?, mask.parse().ok()?).ok().map(Network::from)
        }
        // `163.*` is as likely to mean 163.com.
        None => parse_start(word.strip_suffix(".*")?.trim_end_matches(".*"))
            .filter(|_| (2..=3).contains(&word.matches('.').count())),
    })
}

/// Reads the first octets or groups of an address, as in an access table: `192.0.2`, `2001:db8:1`.
pub fn parse_start(word: &str) -> Option<Network> {
    let word = bare_ip(word);
    let (start, length) = leading(word.strip_suffix('.').unwrap_or(word))?;
    Some(IpNet::new(start, length).ok()?.into())
}

/// Completes the start of an address with zeros, and returns how many bits were given.
fn leading(text: &str) -> Option<(IpAddr, u8)> {
    if let Ok(whole) = text.parse::<IpAddr>() {
        return Some((whole, if whole.is_ipv4() { 32 } else { 128 }));
    }
    // A time of day has a shorter first group.
    if text.find(':') == Some(4) {
        let start: Ipv6Addr = format!("{text}::").parse().ok()?;
        return Some((start.into(), 16 * text.split(':').count() as u8));
    }
    let (mut octets, mut count) = ([0; 4], 0);
    for octet in text.split('.') {
        let is_plain = octet == "0" || octet.starts_with(|c| matches!(c, '1'..='9'));
        *octets.get_mut(count)? = octet.parse().ok().filter(|_| is_plain)?;
        count += 1;
    }
    Some((Ipv4Addr::from(octets).into(), 8 * count as u8))
}

/// Reads a network as rbldnsd does, which lets octets be left off anywhere: `127.16/12`,
/// `127.16-127.31` and `127.16-31` are the same.
pub fn parse_abbreviated(word: &str) -> Result<Network, NetworkError> {
    if let Some((first, last)) = word.split_once('-') {
        let last = match first.rsplit_once('.') {
            Some((shared, _)) if !last.contains('.') => parse_start(&format!("{shared}.{last}")),
            _ => parse_start(last),
        };
        let (first, last) = parse_start(first).zip(last).ok_or(NetworkError::Syntax)?;
        return Network::range(first.first(), last.last());
    }
    let block = match word.split_once('/') {
        Some((start, length)) => leading(start).map(|(start, _)| start).zip(length.parse().ok()),
        // A stray number must not list a /8.
        None => leading(word).filter(|&(_, length)| length > 8),
    };
    let block = block.and_then(|(start, length)| IpNet::new(start, length).ok());
    block.map(Network::from).ok_or(NetworkError::Syntax)
}

/// Whether the word was meant as an IP address, and so must not pass for a domain or a glob.
#[inline]
pub fn is_lookalike(word: &str) -> bool {
    (word.starts_with(|c: char| c.is_ascii_digit() || c == '*') || word.ends_with('*'))
        && has_numeric_labels(word)
}

/// Whether the labels of a word are mostly numbers, as in a mistyped IP address.
fn has_numeric_labels(word: &str) -> bool {
    let Some((start, last)) = word.trim_end_matches('.').rsplit_once('.') else {
        return word.contains("::");
    };
    let is_top_level =
        last.len() > 1 && last.chars().all(char::is_alphabetic) || last.starts_with("xn--");
    if is_top_level && last.len() > 3 || word.contains('@') {
        return false;
    }
    let is_number = |label: &&str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_digit());
    let numbers = start.split('.').filter(is_number).count();
    if is_top_level {
        // `192.0.2.xxx`, `192.0.2.lO`
        let is_octet = || last.eq_ignore_ascii_case("xxx") || !has_known_suffix(word);
        return numbers >= 2 && start.split('.').count() == 3 && is_octet();
    }
    let has_name =
        word.split('.').any(|label| label.len() > 3 && label.contains(char::is_alphabetic));
    numbers >= 3 || numbers >= 1 && !has_name
}
