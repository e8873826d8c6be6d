//! The JSON-RPC methods that a job may name. All of them read; none signs, sends, or keeps state on a node.

/// A JSON-RPC method that a job may call.
#[derive(Debug)]
#[non_exhaustive]
pub struct EvmMethod {
    /// The method's name, which must match exactly.
    pub name: &'static str,
    /// How a call is tied to one block for cross-checking.
    pub pinning: Pinning,
}

/// How a read is tied to one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    /// The parameter at this index names a block, and also accepts `{"blockHash": …}` (EIP-1898).
    State(usize),
    /// The first parameter names a block. The method named here does the same for a block's hash.
    Block(&'static str),
    /// The method takes a filter with a range of blocks.
    Logs,
    /// The result is the number of the pinned block.
    Height,
    /// The method needs no block, or already names what it reads by a hash.
    Needless,
    /// Honest nodes give different results, so the method is available only with `trust = "single"`.
    Impossible,
}

impl EvmMethod {
    /// Every method that a job may call.
    pub const ALL: &[Self] = &[
        Self::new("eth_blockNumber", Pinning::Height),
        Self::new("eth_call", Pinning::State(1)),
        Self::new("eth_chainId", Pinning::Needless),
        Self::new("eth_estimateGas", Pinning::Impossible),
        Self::new("eth_feeHistory", Pinning::Impossible),
        Self::new("eth_gasPrice", Pinning::Impossible),
        Self::new("eth_getBalance", Pinning::State(1)),
        Self::new("eth_getBlockByHash", Pinning::Needless),
        Self::new("eth_getBlockByNumber", Pinning::Block("eth_getBlockByHash")),
        Self::new("eth_getBlockReceipts", Pinning::Block("eth_getBlockReceipts")),
        Self::new("eth_getBlockTransactionCountByHash", Pinning::Needless),
        Self::new(
            "eth_getBlockTransactionCountByNumber",
            Pinning::Block("eth_getBlockTransactionCountByHash"),
        ),
        Self::new("eth_getCode", Pinning::State(1)),
        Self::new("eth_getLogs", Pinning::Logs),
        Self::new("eth_getProof", Pinning::State(2)),
        Self::new("eth_getStorageAt", Pinning::State(2)),
        Self::new("eth_getTransactionByBlockHashAndIndex", Pinning::Needless),
        Self::new(
            "eth_getTransactionByBlockNumberAndIndex",
            Pinning::Block("eth_getTransactionByBlockHashAndIndex"),
        ),
        Self::new("eth_getTransactionByHash", Pinning::Needless),
        Self::new("eth_getTransactionCount", Pinning::State(1)),
        Self::new("eth_getTransactionReceipt", Pinning::Needless),
        Self::new("eth_maxPriorityFeePerGas", Pinning::Impossible),
    ];

    const fn new(name: &'static str, pinning: Pinning) -> Self {
        Self { name, pinning }
    }
}
