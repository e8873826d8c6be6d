//! The ten gates, one file each. Only a gate can make the value that proves it was passed.

pub(crate) mod action;
pub(crate) mod ask;
pub(crate) mod binding;
pub(crate) mod ceiling;
pub(crate) mod confirm;
pub(crate) mod content;
pub(crate) mod grant;
pub(crate) mod inject;
pub(crate) mod network;
pub(crate) mod read;
pub(crate) mod renew;
pub(crate) mod send;
pub(crate) mod shape;
pub(crate) mod strip;

/// Lets a gate's value be read as the earlier gate's value that it holds in `$field`.
macro_rules! reads_as {
    ($later:ident.$field:tt: $earlier:ident) => {
        impl<'a> std::ops::Deref for $later<'a> {
            type Target = $earlier<'a>;

            fn deref(&self) -> &$earlier<'a> {
                &self.$field
            }
        }
    };
}
use reads_as;
