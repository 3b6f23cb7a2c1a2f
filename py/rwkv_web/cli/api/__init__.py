"""`rwkv-web serve --api`. Only `arguments` and `access` can be imported without the extra `api`."""
