//! The allows that a zone file cannot simply repeat as exclusions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use anyhow::{Result, ensure};

use crate::address::Key;
use crate::entry::{Entry, Field, Network, Reach, Target};

/// The allows of lists that the zone does not publish, each known by its position among the
/// exclusions. Other people will read the zone file, so an allow stays hidden unless it lifts a
/// block in that file.
#[derive(Default)]
pub struct PrivateAllows {
    hidden: HashSet<usize>,
    /// The position and span of each allowed network, under its first and its last address.
    by_end: BTreeMap<IpAddr, Vec<(usize, u128)>>,
    /// The position of each allowed name, under that name (`true`) and its parents (`false`).
    by_name: HashMap<String, Vec<(usize, bool)>>,
}

impl PrivateAllows {
    pub fn add(&mut self, number: usize, allow: &Target) {
        self.hidden.insert(number);
        if let Target::Network(network) = allow {
            for end in [network.first(), network.last()] {
                self.by_end.entry(end).or_default().push((number, network.span()));
            }
        } else if let Some(name) = name_of(allow) {
            for (steps, key) in Key::domain_and_parents(&name).enumerate() {
                self.by_name.entry(key.as_str().into()).or_default().push((number, steps == 0));
            }
        }
    }

    /// Reveals the allows that lie within a block. A wider allow loses to the block, and stays
    /// hidden.
    pub fn reveal_within(&mut self, block: &Target) {
        if self.hidden.is_empty() {
            return;
        }
        if let Target::Network(network) = block {
            let inside = self.by_end.range(network.first()..=network.last()).flat_map(|it| it.1);
            for (number, _) in inside.filter(|(_, span)| *span <= network.span()) {
                self.hidden.remove(number);
            }
        } else if let Some(below) = name_of(block).and_then(|name| self.by_name.get(&name)) {
            let has_subdomains = !matches!(block, Target::Key(_, Reach::Itself));
            for (number, _) in below.iter().filter(|(_, is_same)| *is_same || has_subdomains) {
                self.hidden.remove(number);
            }
        }
    }

    pub fn hides(&self, number: usize) -> bool {
        self.hidden.contains(&number)
    }
}

/// The name under which a zone file lists a key or a hash.
fn name_of(target: &Target) -> Option<String> {
    match target {
        Target::Key(key, _) => Some(key.as_str().into()),
        Target::Hash(digest, _) => Some(digest.dns_label()),
        _ => None,
    }
}

/// The allows of final lists. They outrank narrower blocks too, which no exclusion does, so those
/// blocks are left out.
#[derive(Default)]
pub struct FinalAllows {
    /// The domains whose subdomains are allowed.
    parents: HashSet<(Field, String)>,
    networks: HashSet<(Field, Network)>,
}

impl FinalAllows {
    pub fn add(&mut self, Entry { field, target, .. }: &Entry) -> Result<()> {
        match target {
            Target::Key(key, Reach::Subdomains | Reach::Both) => {
                self.parents.insert((*field, key.as_str().into()));
            }
            Target::Network(network) => {
                ensure!(network.is_cidr(), "it is a final range; write it as CIDR networks");
                self.networks.insert((*field, *network));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a final allow covers this block, which must not be final itself. Fails if one covers
    /// only a part of the block.
    pub fn cancel(&self, Entry { field, target, .. }: &Entry) -> Result<bool> {
        match target {
            Target::Key(key, _) if !self.parents.is_empty() => {
                let mut parents = Key::domain_and_parents(key.as_str()).skip(1);
                Ok(parents.any(|parent| self.parents.contains(&(*field, parent.as_str().into()))))
            }
            Target::Network(block) if !self.networks.is_empty() => {
                let widest_around = |end: Network| {
                    let mut around = (0..=end.prefix_len()).map(|length| end.block(length));
                    around.find(|network| self.networks.contains(&(*field, *network)))
                };
                let ends = [block.first(), block.last()].map(Network::from);
                for allow in ends.into_iter().filter_map(widest_around) {
                    if allow.covers(block) {
                        return Ok(true);
                    }
                    ensure!(
                        block.covers(&allow),
                        "it lies partly in the final allow {allow}; write it as CIDR networks"
                    );
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}
