apiVersion: v2
name: shop
description: A web page, with a migration before it and a test after it.
version: 1.0.0
