//! Where to look for the entries that match a value.

use std::iter::zip;
use std::net::IpAddr;

use super::candidate::Specificity;
use crate::address::{Address, Digest, Fingerprint, HashKind, Key, canonical_domain};
use crate::entry::{Field, Network, Reach, Target};
use crate::index::{FieldContents, Form, network_fingerprint};
use crate::mail::Value;

pub struct RankedKey<'a> {
    pub key: Key<'a>,
    form: Form,
    specificity: Specificity,
    /// The reach that an entry for this key must have.
    reach: Reach,
}

/// The keys of a value, and the SHA-256 of each.
pub type HashedKeys<'a> = (&'a [RankedKey<'a>], &'a [Digest]);

/// Something to look for in each list that has one of `forms`.
pub struct Probe<'a> {
    /// It only says where to look; [`Sought::is`] decides.
    pub fingerprint: Fingerprint,
    pub forms: Form,
    pub sought: Sought<'a>,
}

pub enum Sought<'a> {
    /// The key, or its hash of this kind.
    Key(&'a RankedKey<'a>, &'a Digest),
    /// The mailbox with this hash, whether it is listed plainly or hashed.
    Hash(&'a Digest),
    /// The networks that hold the address and have this supernet.
    Network(IpAddr, Network),
    Anyone,
    RecipientPatterns,
}

impl Sought<'_> {
    pub fn is(&self, target: &Target) -> bool {
        match (self, target) {
            (Self::Key(ranked, digest), Target::Key(listed, _)) => {
                *listed == ranked.key && digest.kind() != HashKind::Sha1
            }
            (Self::Hash(asked), Target::Key(key, _)) => {
                Form::of(key) == Form::MAILBOX && key.digest(asked.kind()) == **asked
            }
            // A listed fingerprint is the start of a SHA-256.
            (Self::Key(_, asked) | Self::Hash(asked), Target::Hash(listed, _)) => {
                (listed.kind() == HashKind::Sha1) == (asked.kind() == HashKind::Sha1)
                    && asked.as_bytes().starts_with(listed.as_bytes())
            }
            (Self::Network(address, block), Target::Network(network)) => {
                network.contains(*address) && network.supernet() == *block
            }
            (Self::Anyone, Target::Anyone) | (Self::RecipientPatterns, Target::Pattern(_)) => true,
            _ => false,
        }
    }

    /// The highest that an entry found in this way can have.
    pub fn specificity(&self, contents: &FieldContents) -> Specificity {
        match self {
            Self::Key(ranked, _) => ranked.specificity,
            Self::Hash(_) => Specificity::EXACT,
            // A range may be far smaller than its supernet.
            Self::Network(_, block) if contents.forms.meets(Form::RANGE) => {
                Specificity::of_network(*block).max(Specificity::SMALLEST_NETWORK)
            }
            Self::Network(_, block) => Specificity::of_network(*block),
            Self::Anyone => Specificity::Anyone,
            Self::RecipientPatterns => Specificity::AllowPattern,
        }
    }

    pub fn reach(&self) -> Reach {
        if let Self::Key(ranked, _) = self { ranked.reach } else { Reach::Itself }
    }
}

/// Shows each key of an address or a domain that has one of these forms, most specific first.
#[inline]
pub fn for_each_key<'a, E>(
    value: &'a Value,
    forms: Form,
    visit: impl FnMut(RankedKey<'a>) -> Result<(), E>,
) -> Result<(), E> {
    match value {
        Value::Address(address) => address_keys(address, forms, visit),
        Value::Domain(name) => domain_keys(name, None, forms, visit),
        _ => Ok(()),
    }
}

#[inline]
fn address_keys<'a, E>(
    address: &'a Address,
    forms: Form,
    mut visit: impl FnMut(RankedKey<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let ranked =
        |key, form, specificity| RankedKey { key, form, specificity, reach: Reach::Itself };
    if address.is_null() {
        let null =
            forms.meets(Form::NULL).then(|| ranked(Key::NULL, Form::NULL, Specificity::EXACT));
        return null.map_or(Ok(()), visit);
    }
    if forms.meets(Form::MAILBOX) {
        let mailboxes = address.mailboxes();
        for (tags, key) in (0..mailboxes.len()).rev().zip(mailboxes) {
            visit(ranked(key, Form::MAILBOX, Specificity::Exact { tags }))?;
        }
    }
    domain_keys(address.domain(), None, forms, &mut visit)?;
    if forms.meets(Form::LOCAL_PART) {
        for key in address.local_parts() {
            let length = key.as_str().len();
            visit(ranked(key, Form::LOCAL_PART, Specificity::LocalPart { length }))?;
        }
    }
    Ok(())
}

/// `whole` is the specificity of the whole name, if that is not a domain's.
#[inline]
fn domain_keys<'a, E>(
    name: &'a str,
    whole: Option<Specificity>,
    forms: Form,
    mut visit: impl FnMut(RankedKey<'a>) -> Result<(), E>,
) -> Result<(), E> {
    if !forms.meets(Form::DOMAIN) {
        return Ok(());
    }
    for key in Key::domain_and_parents(name) {
        let (form, length) = (Form::of(&key), key.as_str().len());
        let domain = Specificity::Domain { length };
        let (specificity, reach) = match length == name.len() {
            true => (whole.unwrap_or(domain), Reach::Itself),
            false => (domain, Reach::Subdomains),
        };
        if forms.meets(form) {
            visit(RankedKey { key, form, specificity, reach })?;
        }
    }
    Ok(())
}

/// Shows each probe for the keys and networks of a value. `contents` are those of all lists
/// together, and `forms` the forms of key to try.
#[inline]
pub fn for_each_probe<E>(
    (field, value): (Field, &Value),
    hashed: Option<HashedKeys>,
    (contents, forms): (&FieldContents, Form),
    mut visit: impl FnMut(&Probe) -> Result<(), E>,
) -> Result<(), E> {
    let mut under = |key: &RankedKey, sha256: &Digest| {
        let mut probe = |digest: &Digest, forms| {
            visit(&Probe {
                fingerprint: digest.fingerprint(),
                forms,
                sought: Sought::Key(key, digest),
            })
        };
        probe(sha256, key.form.with(Form::SHA256_HASH))?;
        match contents.forms.meets(Form::SHA1_HASH) {
            true => probe(&key.key.digest(HashKind::Sha1), Form::SHA1_HASH),
            false => Ok(()),
        }
    };
    if let Some((keys, hashes)) = hashed {
        return zip(keys, hashes).try_for_each(|(key, sha256)| under(key, sha256));
    }
    let hashing = |key: RankedKey| under(&key, &key.key.digest(HashKind::Sha256));
    match (value, value.ip()) {
        (_, Some(address)) => {
            let single = Network::from(address);
            let blocks = contents.prefixes.longest_first().filter_map(|it| it.block_of(single));
            blocks.into_iter().try_for_each(|block| {
                let sought = Sought::Network(address, block);
                visit(&Probe {
                    fingerprint: network_fingerprint(block),
                    forms: Form::NETWORK,
                    sought,
                })
            })
        }
        (Value::Host(name), _) => {
            let whole = (field == Field::Client).then_some(Specificity::EXACT);
            domain_keys(&canonical_domain(name), whole, forms, hashing)
        }
        (Value::Hash(digest), _) => {
            let (forms, sought) = (Form::MAILBOX.with(Form::HASHES), Sought::Hash(digest));
            visit(&Probe { fingerprint: digest.fingerprint(), forms, sought })
        }
        _ => for_each_key(value, forms, hashing),
    }
}
