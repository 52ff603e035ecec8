//! What the titles of CSV columns and the names of JSON fields mean.

use crate::entry::Effect;

const MAX_TITLE_LETTERS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Sender(Clarity),
    /// With its name in a line.
    Condition(&'static str),
    /// An action and its text, as they stand in a line.
    Action,
    /// May say whether the row allows or blocks, or may say anything else.
    Side,
    /// Whether the row is in use. `active`, `disabled` or `deleted` is no such title, since in an
    /// export of banned accounts it describes the sender.
    Enabled,
}

/// How surely a title names the senders. Of several columns the clearest is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clarity {
    Vague,
    Likely,
    Certain,
    /// The user named it.
    Chosen,
}

/// `chosen` is the `column` setting.
pub fn meaning(title: &str, chosen: Option<&str>) -> Option<Meaning> {
    if chosen.is_some_and(|chosen| is_same_title(chosen, title)) {
        return Some(Meaning::Sender(Clarity::Chosen));
    }
    let mut letters = [0; MAX_TITLE_LETTERS];
    let meaning = match spell(title, &mut letters)? {
        b"sender"
        | b"senderaddress"
        | b"senderemail"
        | b"senderemailaddress"
        | b"from"
        | b"fromaddress"
        | b"fromemail"
        | b"mailfrom"
        | b"envelopefrom"
        | b"envelopesender"
        | b"blockedsender"
        | b"senders"
        | b"blockedsenders"
        | b"entry"
        | b"entries" => Meaning::Sender(Clarity::Certain),
        b"email" | b"emails" | b"emailaddress" | b"emailaddresses" | b"emailadresse" | b"mail"
        | b"address" | b"addresses" | b"domain" | b"domains" | b"domainname" | b"senderdomain"
        | b"emailordomain" | b"pattern" | b"patterns" => Meaning::Sender(Clarity::Likely),
        b"value" | b"host" | b"hostname" | b"hash" | b"sha1" | b"sha256" | b"fingerprint" => {
            Meaning::Sender(Clarity::Vague)
        }
        b"recipient" | b"recipients" | b"recipientaddress" | b"recipientemail" | b"rcpt"
        | b"rcptto" | b"receiver" | b"to" => Meaning::Condition("recipient"),
        b"client" | b"clientip" | b"clientaddress" => Meaning::Condition("client"),
        b"helo" | b"heloname" | b"ehlo" => Meaning::Condition("helo"),
        b"action" | b"access" => Meaning::Action,
        b"type" | b"kind" | b"list" | b"listtype" | b"policy" | b"status" | b"verdict" => {
            Meaning::Side
        }
        b"enabled" | b"isenabled" | b"enable" => Meaning::Enabled,
        _ => return None,
    };
    (chosen.is_none() || !matches!(meaning, Meaning::Sender(_))).then_some(meaning)
}

pub fn is_sender_title(title: &str) -> bool {
    matches!(meaning(title, None), Some(Meaning::Sender(_)))
}

/// Whether a column of this title may hold what stands before the @.
pub fn is_user_title(title: &str) -> bool {
    ["user", "username", "localpart", "mailbox"].iter().any(|known| is_same_title(known, title))
}

pub fn is_same_title(one: &str, other: &str) -> bool {
    fn letters(title: &str) -> impl Iterator<Item = char> {
        title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    !one.is_empty() && letters(one).eq(letters(other))
}

/// The effect that a word such as "denied" or "whitelist_domains" names.
pub fn side(word: &str) -> Option<Effect<'static>> {
    const ENDINGS: [&[u8]; 6] = [b"senders", b"domains", b"emails", b"addresses", b"from", b""];
    let mut letters = [0; MAX_TITLE_LETTERS];
    let letters = spell(word, &mut letters)?;
    match ENDINGS.iter().find_map(|ending| letters.strip_suffix(*ending))? {
        b"allow" | b"allowed" | b"allowlist" | b"white" | b"whitelist" | b"whitelisted"
        | b"welcomelist" | b"accept" | b"permit" | b"safe" | b"safelist" | b"trusted" => {
            Some(Effect::Allow)
        }
        b"block" | b"blocked" | b"blocklist" | b"black" | b"blacklist" | b"blacklisted"
        | b"deny" | b"denied" | b"denylist" | b"banned" => Some(Effect::Block),
        _ => None,
    }
}

/// As databases and spreadsheets write it.
pub fn says_no(cell: &str) -> bool {
    const WORDS: [&str; 9] =
        ["false", "f", "no", "n", "off", "disabled", "falsch", "faux", "falso"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
        || cell.starts_with('0') && cell.replace(',', ".").parse() == Ok(0.0)
}

/// Letters and digits in lower case, so that `E-mail address` is `email_address`. A text that
/// could be a sender is no title.
fn spell<'a>(title: &str, letters: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    for byte in title.bytes() {
        if byte.is_ascii_alphanumeric() {
            *letters.get_mut(length)? = byte.to_ascii_lowercase();
            length += 1;
        } else if matches!(byte, b'@' | b'.') {
            return None;
        }
    }
    Some(&letters[..length])
}
