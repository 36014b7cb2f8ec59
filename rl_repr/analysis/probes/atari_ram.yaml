# Where these games keep their state in RAM, as found for the Atari Annotated RAM Interface:
# Anand, Racah, Ozair, Bengio, Côté and Hjelm, "Unsupervised State Representation Learning in
# Atari", NeurIPS 2019; github.com/mila-iqia/atari-representation-learning, commit 1a94116.
# The names are theirs. A list stands for NAME_0, NAME_1 and so on.
Asteroids:
  {player_x: 73, player_y: 74, num_lives_direction: 60, player_score_high: 61, player_score_low: 62,
   player_missile_x1: 83, player_missile_x2: 84, player_missile_y1: 86, player_missile_y2: 87,
   player_missile1_direction: 89, player_missile2_direction: 90,
   enemy_asteroids_x: [21, 22, 23, 24, 25, 26, 27, 30, 31, 32, 33, 34, 35, 36, 37],
   enemy_asteroids_y: [3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15, 16, 17, 18, 19]}
BattleZone:
  {angle_of_tank: 4, score: 29, blue_tank_facing_direction: 46, blue_tank_size_y: 47,
   blue_tank_x: 48, blue_tank2_facing_direction: 52, blue_tank2_size_y: 53, blue_tank2_x: 54,
   num_lives: 58, left_tread_position: 59, right_tread_position: 60, compass_needles_angle: 84,
   missile_y: 105, crosshairs_color: 108}
Berzerk:
  {player_x: 19, player_y: 11, player_direction: 14, player_missile_direction: 21,
   player_missile_x: 22, player_missile_y: 23, robot_missile_direction: 26, robot_missile_x: 29,
   robot_missile_y: 30, enemy_evilOtto_x: 46, enemy_evilOtto_y: 89, num_lives: 90,
   robots_killed_count: 91, game_level: 92, player_score: [93, 94, 95],
   enemy_robots_x: [65, 66, 67, 68, 69, 70, 71, 72],
   enemy_robots_y: [56, 57, 58, 59, 60, 61, 62, 63, 64]}
Bowling:
  {player_x: 29, player_y: 40, ball_x: 30, ball_y: 41, score: 33, frame_number_display: 36,
   pin_existence: [57, 58, 59, 60, 61, 62, 63, 64, 65, 66]}
Boxing:
  {player_x: 32, player_y: 34, enemy_x: 33, enemy_y: 35, clock: 17, player_score: 18,
   enemy_score: 19}
Breakout:
  {player_x: 72, ball_x: 99, ball_y: 101, blocks_hit_count: 77, score: 84,
   block_bit_map: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22,
                   23, 24, 25, 26, 27, 28, 29]}
DemonAttack:
  {player_x: 22, enemy_x1: 17, enemy_x2: 18, enemy_x3: 19, enemy_y1: 69, enemy_y2: 70,
   enemy_y3: 71, missile_y: 21, level: 62, num_lives: 114}
Freeway:
  {player_y: 14, score: 103, enemy_car_x: [108, 109, 110, 111, 112, 113, 114, 115, 116, 117]}
Frostbite:
  {player_x: 102, player_y: 100, player_direction: 4, top_row_iceflow_x: 34,
   second_row_iceflow_x: 33, third_row_iceflow_x: 32, fourth_row_iceflow_x: 31, enemy_bear_x: 104,
   enemy_x: [84, 85, 86, 87], score: [72, 73, 74], num_lives: 76, igloo_blocks_count: 77}
Hero:
  {player_x: 27, player_y: 31, room_number: 28, power_meter: 43, dynamite_count: 50,
   score: [56, 57], level_number: 117}
MontezumaRevenge:
  {player_x: 42, player_y: 43, player_direction: 52, key_monster_x: 44, key_monster_y: 45,
   enemy_skull_x: 47, enemy_skull_y: 46, room_number: 3, room_state: 62, level: 57, num_lives: 58,
   items_in_inventory_count: 61, score: [19, 20, 21]}
MsPacman:
  {player_x: 10, player_y: 16, player_direction: 56, enemy_sue_x: 6, enemy_sue_y: 12,
   enemy_inky_x: 7, enemy_inky_y: 13, enemy_pinky_x: 8, enemy_pinky_y: 14, enemy_blinky_x: 9,
   enemy_blinky_y: 15, fruit_x: 11, fruit_y: 17, ghosts_count: 19, dots_eaten_count: 119,
   player_score: 120, num_lives: 123}
Pitfall:
  {player_x: 97, player_y: 105, enemy_logs_x: 98, enemy_scorpion_x: 99, bottom_of_rope_y: 18,
   clock_min: 88, clock_sec: 89}
Pong:
  {player_x: 46, player_y: 51, enemy_x: 45, enemy_y: 50, ball_x: 49, ball_y: 54, enemy_score: 13,
   player_score: 14}
PrivateEye:
  {player_x: 63, player_y: 86, player_direction: 58, dove_x: 48, dove_y: 39, room_number: 92,
   clock: [67, 69], score: [73, 74]}
Qbert:
  {player_x: 43, player_y: 67, player_column: 35, red_enemy_column: 69, green_enemy_column: 105}
Riverraid:
  {player_x: 51, missile_x: 117, missile_y: 50, fuel_meter_high: 55, fuel_meter_low: 56}
Seaquest:
  {player_x: 70, player_y: 97, player_direction: 86, player_missile_x: 103,
   player_missile_direction: 87, enemy_obstacle_x: [30, 31, 32, 33],
   diver_or_enemy_missile_x: [71, 72, 73, 74], score: [57, 58], num_lives: 59,
   divers_collected_count: 62, oxygen_meter_value: 102}
Skiing:
  {player_x: 25, object_y: [87, 88, 89, 90, 91, 92, 93], clock_m: 104, clock_s: 105, clock_ms: 106,
   score: 107}
SpaceInvaders:
  {player_x: 28, enemies_x: 26, enemies_y: 24, missiles_y: 9, invaders_left_count: 17,
   num_lives: 73, player_score: 104}
Tennis:
  {player_x: 26, player_y: 24, enemy_x: 27, enemy_y: 25, ball_x: 16, ball_y: 17, player_score: 69,
   enemy_score: 70}
Venture:
  {player_x: 85, player_y: 26, sprite0_x: 79, sprite1_x: 80, sprite2_x: 81, sprite3_x: 82,
   sprite4_x: 83, sprite5_x: 84, sprite0_y: 20, sprite1_y: 21, sprite2_y: 22, sprite3_y: 23,
   sprite4_y: 24, sprite5_y: 25, num_lives: 70, score_1_2: 71, score_3_4: 72, current_room: 90}
VideoPinball:
  {ball_x: 67, ball_y: 68, player_left_paddle_y: 98, player_right_paddle_y: 102, score_1: 48,
   score_2: 50}
YarsRevenge:
  {player_yar_x: 32, player_yar_y: 31, yar_missile_x: 38, yar_missile_y: 37, enemy_qotile_x: 43,
   enemy_qotile_y: 42, qotile_missile_x: 47, qotile_missile_y: 46}
