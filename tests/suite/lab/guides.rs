//! The commands of each guide, run from the page itself.
