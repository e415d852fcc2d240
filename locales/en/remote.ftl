## A copy of a data folder

rented-by-original = This job is a copy of the one in { $path }, which keeps the rented machine. Follow or stop it there, or resume this copy to rent a machine of its own.
