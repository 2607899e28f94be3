select * from (values (1, 5), (2, null), (2, null), (3, null)) as orders (order_id, amount)
