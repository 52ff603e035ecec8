//! Where to look for the entries that match a value: under which keys and networks, and in which
//! scopes of conditions.

use std::iter::zip;
use std::net::IpAddr;

use super::candidate::{Specificity, Tier};
use super::list::List;
use super::list_set::ListSet;
use super::route::{RecipientRank, Route};
use crate::address::{Address, Digest, Fingerprint, HashKind, Key, canonical_domain};
use crate::entry::{Conditions, Field, Network, Reach, Target};
use crate::index::{
    FieldContents, Form, PrefixLength, RecipientKind, ScopeKey, ScopeKind, network_fingerprint,
};
use crate::live::LEARNED_LIST;
use crate::mail::{Client, Value};

/// One key of a value, with the rank that an entry for it gets.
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
    /// Where to look. [`Sought::is`] decides whether an entry found there matches.
    pub fingerprint: Fingerprint,
    pub forms: Form,
    pub sought: Sought<'a>,
}

/// What a probe looks for.
pub enum Sought<'a> {
    /// The key, or its hash of this kind.
    Key(&'a RankedKey<'a>, &'a Digest),
    /// The mailbox with this hash, whether it is listed plainly or hashed.
    Hash(&'a Digest),
    /// The networks that hold this address, and whose supernet has this prefix length.
    Network(&'a Network, PrefixLength),
    /// The `*` entries.
    Anyone,
    /// All patterns that name one recipient.
    RecipientPatterns,
}

impl Sought<'_> {
    /// Whether an entry with this target is what is sought.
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
            (Self::Network(address, length), Target::Network(network)) => {
                network.overlaps(address) && PrefixLength::of(*network) == *length
            }
            (Self::Anyone, Target::Anyone) | (Self::RecipientPatterns, Target::Pattern(_)) => true,
            _ => false,
        }
    }

    /// The highest specificity that an entry found in this way can have.
    pub fn specificity(&self, contents: &FieldContents) -> Specificity {
        match self {
            Self::Key(ranked, _) => ranked.specificity,
            Self::Hash(_) => Specificity::EXACT,
            Self::Network(address, length) => {
                let of_block = Specificity::of_network(address.block(length.bits()));
                // A range may be far smaller than its supernet.
                match contents.forms.meets(Form::RANGE) {
                    true => of_block.max(Specificity::SMALLEST_NETWORK),
                    false => of_block,
                }
            }
            Self::Anyone => Specificity::Anyone,
            Self::RecipientPatterns => Specificity::AllowPattern,
        }
    }

    pub fn reach(&self) -> Reach {
        if let Self::Key(ranked, _) = self { ranked.reach } else { Reach::Itself }
    }
}

/// Visits each key of an address or a domain that has one of these forms, most specific first.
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

/// Visits a name and its parent domains. `whole` is the specificity of the name itself, if that is
/// not a domain's.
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

/// Visits the prefix lengths in use, longest first and up to 32 at a time, together with the
/// fingerprints of the CIDR blocks of those lengths that hold the address.
#[inline]
pub fn for_each_block_group<E>(
    contents: &FieldContents,
    address: Network,
    mut visit: impl FnMut(&[PrefixLength], &[Fingerprint]) -> Result<(), E>,
) -> Result<(), E> {
    const GROUP: usize = u32::BITS as usize;
    let (mut lengths, mut keys) = ([PrefixLength::V4(0); GROUP], [Fingerprint(0); GROUP]);
    let mut count = 0;
    for length in contents.prefixes.longest_first() {
        let Some(block) = length.block_of(address) else { continue };
        (lengths[count], keys[count]) = (length, network_fingerprint(block));
        count += 1;
        if count == GROUP {
            visit(&lengths, &keys)?;
            count = 0;
        }
    }
    if count == 0 { Ok(()) } else { visit(&lengths[..count], &keys[..count]) }
}

/// Visits each probe for the keys of a value that is no IP address. `contents` are those of all
/// lists together, and `forms` the forms of key to try. `hashed` gives keys that the caller has
/// hashed already.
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
    match value {
        Value::Host(name) => {
            let whole = (field == Field::Client).then_some(Specificity::EXACT);
            domain_keys(&canonical_domain(name), whole, forms, hashing)
        }
        Value::Hash(digest) => {
            let (forms, sought) = (Form::MAILBOX.with(Form::HASHES), Sought::Hash(digest));
            visit(&Probe { fingerprint: digest.fingerprint(), forms, sought })
        }
        _ => for_each_key(value, forms, hashing),
    }
}

/// One set of conditions that holds for a mail.
pub struct Scope<'a> {
    pub conditions: Conditions<'a>,
    pub key: ScopeKey,
    pub kind: ScopeKind,
    /// The forms of entry that some list may have in this scope.
    pub forms: Form,
    pub recipient: RecipientRank,
}

static NO_CONDITIONS: Scope = Scope {
    conditions: Conditions { recipient: None, client: None, helo: None, verified: None },
    key: ScopeKey::NONE,
    kind: ScopeKind::NONE,
    forms: Form::ALL,
    recipient: RecipientRank::Any,
};

/// The sets of conditions that a mail fulfils, among those that some list uses. Each key is probed
/// once in each.
pub struct Scopes<'a> {
    route: Route<'a>,
    client: Option<IpAddr>,
    helo: Option<&'a str>,
    with_conditions: Vec<Scope<'a>>,
}

impl<'a> Scopes<'a> {
    #[inline]
    pub fn new(lists: &ListSet, client: &Client<'a>, route: Route<'a>) -> Self {
        let (client, helo) = (client.address.map(|address| address.to_canonical()), client.helo);
        let mut scopes = Self { route, client, helo, with_conditions: Vec::new() };
        if !lists.by_scope.is_empty() {
            scopes.add_used_by(lists);
        }
        scopes
    }

    /// Adds a scope for each combination of conditions that the lists use and the mail fulfils.
    fn add_used_by(&mut self, lists: &ListSet) {
        let names = self.route.names;
        let named_helo = lists.requirements().helo.then(|| Key::domain(self.helo?).ok()).flatten();
        let address = self.client.map(Network::from);
        for (&kind, holders) in &lists.by_scope {
            let client = kind.client.and_then(|length| length.block_of(address?));
            let helo = named_helo.as_ref().filter(|_| kind.helo);
            if client.is_some() != kind.client.is_some() || helo.is_some() != kind.helo {
                continue;
            }
            // Each scope multiplies the probes for every key, so drop those that no filter knows.
            let is_named =
                |key: &ScopeKey| holders.lists.iter().any(|list| list.table.may_hold_scope(key));
            if client.is_some_and(|block| !is_named(&ScopeKey::of_client(block))) {
                continue;
            }
            let client = client.and_then(|block| block.as_cidr());
            let mut add = |key: Option<&'a Key>, recipient| {
                let conditions = Conditions {
                    recipient: key.map(Key::borrowed),
                    client,
                    helo: helo.cloned(),
                    verified: None,
                };
                let key = ScopeKey::of(&conditions);
                if client.is_none() && helo.is_none() || is_named(&key) {
                    let forms = holders.forms;
                    self.with_conditions.push(Scope { conditions, key, kind, forms, recipient });
                }
            };
            match kind.recipient {
                None => add(None, RecipientRank::Any),
                Some(wanted) => names
                    .iter()
                    .filter(|name| {
                        (name.rank == RecipientRank::Domain) == (wanted == RecipientKind::Domain)
                    })
                    .for_each(|name| add(Some(&name.key), name.rank)),
            }
        }
    }

    /// The scopes under which some table may have filed an entry.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::once(&NO_CONDITIONS).chain(&self.with_conditions)
    }

    /// Whether some entry with conditions that hold may have one of these forms.
    #[inline]
    pub fn have_conditions_on(&self, forms: Form) -> bool {
        self.with_conditions.iter().any(|scope| scope.forms.meets(forms))
    }

    /// How closely the conditions name the recipient, if they all hold. `verified=` is left to
    /// `evidence`.
    pub fn recipient_rank(&self, conditions: &Conditions) -> Option<RecipientRank> {
        let Conditions { recipient, client, helo, .. } = conditions;
        let is_helo = |name: &Key| self.helo.is_some_and(|it| Key::domain(it).as_ref() == Ok(name));
        let holds = client
            .is_none_or(|network| self.client.is_some_and(|it| network.contains(&it)))
            && helo.as_ref().is_none_or(is_helo);
        holds.then(|| self.rank_among(recipient.as_slice()))?
    }

    /// The tier of an entry of this list whose own conditions name the recipient this closely.
    /// Returns `None` if the list is for other recipients.
    pub fn tier(&self, list: &List, own: RecipientRank) -> Option<Tier> {
        let recipient = self.rank_among(&list.rules.recipients)?.max(own);
        Some(Tier {
            is_written: &*list.rules.name != LEARNED_LIST,
            is_final: list.rules.is_final,
            recipient,
        })
    }

    /// How closely the keys name the recipient, if they do. No keys name every recipient.
    fn rank_among(&self, named: &[Key]) -> Option<RecipientRank> {
        if named.is_empty() {
            return Some(RecipientRank::Any);
        }
        self.route.names.iter().filter(|name| named.contains(&name.key)).map(|name| name.rank).max()
    }
}
