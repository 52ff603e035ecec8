//! The filter protocol of OpenSMTPD.
