//! What the agent learns: the journal, counters and the audit record.
