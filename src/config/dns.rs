//! The `[dns]` section.

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DnsSettings {}

impl DnsSettings {
    pub(super) fn complete(&mut self, _listen: &super::ListenSettings) -> anyhow::Result<()> {
        Ok(())
    }

    /// Whether indexes must file mailboxes under their SHA-1 as well.
    pub(super) fn needs_sha1_keys(&self) -> bool {
        false
    }
}
