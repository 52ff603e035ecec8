//! What a file's name says about its content, by the customs of Postfix and other programs.

use super::{Fault, Format};
use crate::entry::{Field, FieldSet, Stage};

pub struct Name {
    /// In lower case, without folders and without the extension of its compression.
    text: String,
}

impl Name {
    /// `path` is that of a file or of a URL.
    pub fn new(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
        Self { text: name.trim_end_matches(".gz").trim_end_matches(".zst").into() }
    }

    fn has(&self, any: &[&str]) -> bool {
        self.text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| any.contains(&word))
    }

    /// `client_access`, `check_client_access.pcre`, `10-client-checks`
    fn is_table_of(&self, subjects: &[&str]) -> bool {
        self.has(subjects) && self.has(&["access", "checks", "restrictions"])
    }

    pub fn is_table(&self) -> bool {
        let subjects = ["sender", "senders", "client", "clients", "helo", "header", "postscreen"];
        self.text.split('.').next() == Some("access") || self.is_table_of(&subjects)
    }

    /// A `.map` of senders or hosts may as well be a table of Postfix.
    pub fn is_rspamd_map_of(&self, fields: FieldSet) -> bool {
        let is_content = |field: Field| field.stage() > Stage::Envelope;
        self.text.ends_with(".map") && fields.iter().any(is_content)
    }

    pub fn format(&self) -> Option<Format> {
        Some(match self.text.rsplit_once('.')?.1 {
            "json" | "jsonl" | "ndjson" => Format::Json,
            "csv" | "tsv" => Format::Csv,
            "pcre" => Format::Pcre,
            "regexp" => Format::Regexp,
            "inc" => Format::Rspamd,
            "cidr" => Format::Cidr,
            "ip4set" => Format::Ip4set,
            "ip4tset" => Format::Ip4tset,
            "ip4trie" => Format::Ip4trie,
            "ip6tset" => Format::Ip6tset,
            "ip6trie" => Format::Ip6trie,
            "rpz" => Format::Rpz,
            _ => return None,
        })
    }

    /// The fields of lines that name none: those that are `set`, or else what the name tells.
    pub fn fields(&self, set: FieldSet) -> Result<FieldSet, Fault> {
        let is_content = self.is_table_of(&["body"])
            || self.is_table_of(&["mime", "nested", "attachment", "attachments"]);
        if is_content {
            Err(Fault::ContentTable)
        } else if !set.is_empty() {
            Ok(set)
        } else if self.is_table_of(&["helo", "ehlo"]) {
            Ok(FieldSet::of(Field::Helo))
        } else if self.is_table_of(&["mx", "ns"]) && !self.has(&["client", "postscreen"])
            || self.text.starts_with("bogus_mx")
        {
            Err(Fault::OtherTable("the MX or name servers of senders"))
        } else if self.is_table_of(&["client", "clients", "postscreen"]) || self.has(&["fqrdns"]) {
            Ok(FieldSet::of(Field::Client))
        } else if self.is_table_of(&["header", "headers"]) {
            Ok(FieldSet::of(Field::Header))
        } else if self.is_table_of(&["recipient", "recipients", "rcpt"]) && !self.has(&["sender"]) {
            Err(Fault::OtherTable("recipients"))
        } else if self.format() == Some(Format::Cidr) {
            Ok(FieldSet::of(Field::Client))
        } else {
            Ok(FieldSet::NONE)
        }
    }
}
