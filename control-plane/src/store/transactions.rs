//! Transactions for one account. Writes that are queued together share one commit, and so one flush to disk.

use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::{AccountDb, Database, SharedDatabase, StorageError};

/// A queued write. It returns a callback, which is then told whether the commit succeeded.
pub(super) type Write = Box<dyn FnOnce(&mut Transaction<'_>) -> Box<dyn FnOnce(bool)> + Send>;

impl SharedDatabase {
    pub(crate) async fn read_as<T, E>(
        &self,
        account: &str,
        work: impl FnOnce(&AccountDb<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StorageError> + Send + 'static,
    {
        let (account, clock) = (account.to_owned(), self.clock);
        let read = move |database: &mut Database| {
            let snapshot = database.connection.transaction().map_err(StorageError::from)?;
            work(&AccountDb { connection: &snapshot, account: &account, clock })
        };
        self.with(move |database| Ok(read(database))).await.map_err(StorageError::from)?
    }

    /// Runs a write. An error from `work` rolls back this write, but not the other writes in the same commit.
    pub(crate) async fn write_as<T, E>(
        &self,
        account: &str,
        work: impl FnOnce(&AccountDb<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StorageError> + Send + 'static,
    {
        let (account, clock, (notify, outcome)) = (account.to_owned(), self.clock, oneshot::channel());
        let apply = move |transaction: &mut Transaction<'_>| {
            let savepoint = transaction.savepoint().map_err(StorageError::from)?;
            let value = work(&AccountDb { connection: &savepoint, account: &account, clock })?;
            Ok(savepoint.commit().map(|()| value).map_err(StorageError::from)?)
        };
        self.enqueue(Box::new(move |transaction| {
            let done = apply(transaction);
            Box::new(move |is_committed| {
                drop(notify.send(if is_committed { done } else { Err(StorageError.into()) }))
            })
        }));
        outcome.await.map_err(|_| StorageError)?
    }

    /// The queue is bounded, because every entry comes from a login, a request or a monitor run, and each of
    /// those has a concurrency limit.
    fn enqueue(&self, write: Write) {
        let mut queued = self.queued.lock();
        queued.push(write);
        if queued.len() == 1 {
            let (store, queue) = (self.clone(), self.queued.clone());
            let flush = move |database: &mut Database| {
                let writes = std::mem::take(&mut *queue.lock());
                Ok(commit(database, writes))
            };
            tokio::spawn(async move { store.with(flush).await });
        }
    }
}

fn commit(database: &mut Database, writes: Vec<Write>) -> Result<(), StorageError> {
    let mut transaction = database.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // On a full disk, SQLite ends the transaction by itself. Stop there, or each later write would commit on
    // its own.
    let notify: Vec<_> = writes
        .into_iter()
        .map_while(|write| (!transaction.is_autocommit()).then(|| write(&mut transaction)))
        .collect();
    let committed = transaction.commit();
    notify.into_iter().for_each(|notify| notify(committed.is_ok()));
    Ok(committed?)
}
