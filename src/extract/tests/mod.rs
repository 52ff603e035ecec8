mod header;
mod links;
mod received;
