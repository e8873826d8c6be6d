//! The ordered gates between a job and its target.
